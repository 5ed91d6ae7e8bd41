# For objects.launch.py: each key is a namespace, with the launch arguments of its node.
cracker_box:
  model: /path/to/cracker_box.model
  pose_topic: /dope/pose_cracker
meat_can:
  model: /path/to/meat_can.model
  pose_topic: /dope/pose_meat
