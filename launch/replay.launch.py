"""Play a bag into the node on simulated time. Takes the arguments of evidential_pose.launch.py.

ros2 launch evidential_pose replay.launch.py model:=FILE bag:=BAG pose_topic:=/dope/pose
"""

from launch.actions import DeclareLaunchArgument, ExecuteProcess, IncludeLaunchDescription, Shutdown
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution, ThisLaunchFileDir

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    """Start the node and the player; everything stops when the bag ends."""
    options = ["--rate", LaunchConfiguration("rate"), "--delay", LaunchConfiguration("delay")]
    return LaunchDescription(
        [
            DeclareLaunchArgument("model", description="The model file"),
            DeclareLaunchArgument("bag", description="The bag to play"),
            DeclareLaunchArgument("rate", default_value="1.0", description="Playback speed"),
            DeclareLaunchArgument(
                "delay", default_value="4.0", description="Seconds to let the node start"
            ),
            IncludeLaunchDescription(
                PathJoinSubstitution([ThisLaunchFileDir(), "evidential_pose.launch.py"]),
                launch_arguments=[
                    ("model", LaunchConfiguration("model")),
                    ("use_sim_time", "true"),
                ],
            ),
            ExecuteProcess(
                cmd=["ros2", "bag", "play", LaunchConfiguration("bag"), *options, "--clock", "100"],
                output="screen",
                on_exit=Shutdown(),
            ),
        ]
    )
