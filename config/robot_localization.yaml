# Fuse the node's pose in a planar filter. The pose must be the robot's, in the map frame.
# Start the node with planar_output: true. Fuse only one of its pose topics: they are one measurement.
ekf_filter_node:
  ros__parameters:
    two_d_mode: true
    world_frame: map
    pose0: /evidential_pose/pose_planar
    # x, y, z; roll, pitch, yaw; then their rates; then the accelerations.
    pose0_config: [true, true, false,
                   false, false, true,
                   false, false, false,
                   false, false, false,
                   false, false, false]
    pose0_differential: false
    pose0_relative: false
    pose0_queue_size: 10
