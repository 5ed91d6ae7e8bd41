# For objects.launch.py: each key is a namespace, with its node's launch arguments or parameters.
cracker_box:
  model: /path/to/cracker_box.model
  pose_topic: /dope/pose_cracker
meat_can:
  model: /path/to/meat_can.model
  pose_topic: /dope/pose_meat
  tolerance:
    half_widths: [0.02, 0.02, 0.03, 0.2, 0.2, .inf]
