"""Start the node: `ros2 launch evidential_pose evidential_pose.launch.py model:=FILE`."""

from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription

CONFIG = PathJoinSubstitution(
    [FindPackageShare("evidential_pose"), "config", "evidential_pose.yaml"]
)
ARGUMENTS = {
    "model": (None, "The file that `evidential-pose train` wrote"),
    "pose_topic": ("input/pose", "The estimator's pose"),
    "features_topic": ("input/features", "The estimator's features"),
    "image_topic": ("input/image", "The camera's images"),
    "camera_topic": ("input/camera", "The camera's pose in a fixed frame, if it is not on /tf"),
    "device": ("auto", "auto, cpu or cuda"),
    "config": (CONFIG, "A parameter file with the takeover thresholds"),
    "namespace": ("", "The node's namespace"),
    "use_sim_time": ("false", "Follow /clock"),
}


def generate_launch_description() -> LaunchDescription:
    """Declare the arguments and the node."""
    typed = {"model": str, "device": str, "use_sim_time": bool}
    node = Node(
        package="evidential_pose",
        executable="evidential_pose_node",
        namespace=LaunchConfiguration("namespace"),
        parameters=[
            LaunchConfiguration("config"),
            {
                name: ParameterValue(LaunchConfiguration(name), value_type=kind)
                for name, kind in typed.items()
            },
        ],
        remappings=[
            (f"input/{role}", LaunchConfiguration(f"{role}_topic"))
            for role in ("pose", "features", "image", "camera")
        ],
        output="screen",
    )
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, node])
