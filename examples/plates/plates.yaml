# Which plate passed which gate. Bring a plate detector of any known head, and a reader with its alphabet:
#
#   export VIDEO=$PWD/gate.mp4 PLATE_MODEL=$PWD/plates.onnx READER=$PWD/lprnet.onnx ALPHABET=$PWD/lprnet_chars.txt
#   camloom run examples/plates/plates.yaml
model: ${VEHICLE_MODEL:-yolox-nano}
cameras: ["${VIDEO}"]
crop_models:
  plate:
    model: ${PLATE_MODEL}
    classes: [car, bus]
    min_size: [40, 100]  # a smaller vehicle's plate cannot be read
    every: 200ms
  text:
    model: ${READER}
    labels: ${ALPHABET}
    of: plate
    score: 0.5
lines:
  gate: {points: [[0.5, 0], [0.5, 1]], classes: [car, bus], anchor: center}
sink: gate.py:report
