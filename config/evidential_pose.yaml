# The node's parameters at their defaults. Copy this file and pass it as config:=FILE.
# Write every number in a list with a decimal point: ROS refuses lists of mixed types.
/**:
  ros__parameters:
    tolerance:
      # Plus or minus along the grasp frame's x, y, z (m) and about them (rad); .inf frees an axis.
      half_widths: [0.05, 0.05, 0.05, 0.26, 0.26, 0.26]
      # The grasp frame relative to the object: x, y, z, qx, qy, qz, qw.
      grasp_pose: [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0]
      # The share of accepted frames that may miss the tolerance.
      max_risk: 0.05
      # The parent frame's own error, such as hand-eye error: 6 variances, or 36 entries.
      fixed_covariance: [0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    # Take over when the standard deviation along any direction (m), or about any axis (rad),
    # exceeds this.
    max_position_std: .inf
    max_rotation_std: .inf
    # Take over when no usable input has come for this long (s).
    input_timeout: 0.5
    # Take over when an input's stamp is older than this on arrival (s).
    max_age: .inf
    # Good estimates in a row that it takes to bring the flag down.
    recovery_frames: 3
    # Keep a takeover up until ~/acknowledge is called.
    latch: false
    # These are read once, at start.
    # planar_output: true            # also publish ~/pose_planar
    # pose_target: "camera:tag_3"    # a pair on /tf, or a detection's class or id
    # camera_target: "base:camera"   # the fixed frame and the camera, on /tf
    # feature_fields: "score,area"   # fields of the message on input/features
