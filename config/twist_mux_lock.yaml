# Add this lock to twist_mux's parameters. It masks every velocity source of lower priority while
# takeover is up, or once the node has been silent for the timeout. Give the human's joystick a
# higher priority. A lock does not brake: the base controller needs its own command timeout.
twist_mux:
  ros__parameters:
    locks:
      takeover:
        topic: /evidential_pose/takeover
        timeout: 0.2
        priority: 90
