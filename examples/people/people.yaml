# CAMERA=SOURCE camloom run examples/people/people.yaml --serve 8080
model: yolox-nano
cameras:
  entrance: ${CAMERA}
lines:
  middle:  # drawn upwards, so "in" is to the right
    points: [[0.5, 1], [0.5, 0]]
    classes: [person]
zones:
  front:
    points: [[0, 0.7], [1, 0.7], [1, 1], [0, 1]]
    classes: [person]
