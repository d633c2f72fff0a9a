# GATE=URL SHOP=URL CAR_PARK=URL FACE_MODEL=FILE ALERTS=URL SITE=FOLDER camloom run examples/site/site.yaml
model: yolox-nano
models:
  faces: {model: "${FACE_MODEL}", labels: [face], input_size: [480, 640]}
blur: [face]
state: ${SITE}/state
out: ${SITE}/events.sqlite
append: true
record: {to: "${SITE}/clips", when: [cross, dwell], before: 3s, after: 3s, keep: 50GB}
webhook: ${ALERTS}
cameras:
  gate:  # who comes and goes
    source: ${GATE}
    classes: [person, bicycle, car]
    lines:
      entrance: [[0.5, 1], [0.5, 0]]
  shop:  # someone waits at the till
    source: ${SHOP}
    classes: [person]
    score: 0.4
    zones:
      till: {points: [[0, 0.4], [1, 0.4], [1, 1], [0, 1]], dwell: "${WAIT:-2m}"}
  car-park:  # small cars far away, and not those on the road above
    source: ${CAR_PARK}
    classes: [car, truck]
    region: [[0, 0.05], [1, 0.05], [1, 1], [0, 1]]
    tile: 640
    max_fps: 1
