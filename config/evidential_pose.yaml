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
    # Whether the part rests in the fixed frame: still or moving. auto is what training saw; for
    # the untrained model, still if the camera's pose is given.
    motion: auto
    # Whose poses these are: object or robot. auto is training's, or else by the message.
    pose_of: auto
    # Take over when the standard deviation along any direction (m), or about any axis (rad),
    # exceeds this.
    max_position_std: .inf
    max_rotation_std: .inf
    # For the untrained model: the standard deviation of the bias that it allows for. Across and
    # along the viewing ray, as shares of the range; then in radians.
    bias_allowance: [0.006, 0.025, 0.035]
    # With a mesh: the standard deviation of the depth sensor's steady error, as a share of the range.
    depth_bias: 0.005
    # Take over after this long without input (s). auto is 3 of the model's periods, or 0.5.
    input_timeout: auto
    # Take over when a stamp is older than this on arrival (s). auto is the timeout plus 0.5, and
    # passes stamps on another clock, such as a replayed bag's.
    max_age: auto
    # For this long a passing cause, or silence, means look again, and then call a person (s).
    patience: 5.0
    # Good estimates in a row that it takes to bring the flag down.
    recovery_frames: 3
    # A filter that remembers so many messages of ~/pose_fusion stays consistent.
    fusion_horizon: 60
    # Keep a takeover up until ~/acknowledge is called.
    latch: false
    # These are read once, at start. An empty one is the model's.
    device: auto          # or cpu, or cuda
    planar_output: false  # for a planar filter: no cross terms of z, roll and pitch
    pose_target: ""       # a pair on /tf, such as "camera:tag_3", or a detection's class or id
    camera_target: ""     # the fixed frame and the camera on /tf, such as "base:camera"
    object_names: ""      # several objects of one array, such as "can_1,can_2,box"
    mesh: ""              # the part's PLY, OBJ or STL file; or "can=can.ply,box=box.stl"
    mesh_scale: 1.0       # metres in one of the mesh's units
    tf_child: ""          # if set, accepted poses also go on /tf under this name
    feature_fields: ""    # fields of the message on input/features, such as "score,area"
