"""Package metadata, for pip and for colcon."""

from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

PACKAGE = "evidential_pose"
NODE_NEEDS = Path(__file__).with_name("requirements-node.txt").read_text()

setup(
    name=PACKAGE,
    version="0.3.0",
    description="Calibrated pose uncertainty and takeover for ROS 2",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    package_data={PACKAGE: ["py.typed", "evaluation/*.html"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        (f"share/{PACKAGE}/launch", glob("launch/*.launch.py")),
        (f"share/{PACKAGE}/config", glob("config/*")),
    ],
    install_requires=[
        *(line for line in NODE_NEEDS.splitlines() if not line.startswith("#")),
        "Jinja2>=3.0",
        "matplotlib>=3.6",
        "onnx>=1.17",
        "onnxscript>=0.7",
        "orjson>=3.10.7",
        "pillow>=10",
        "rosbags>=0.11.9",
        "scipy>=1.11.1",
        "torch>=2.6",
        "tqdm>=4.60",
        "typer>=0.16",
    ],
    extras_require={
        # Only where no ROS 2 is installed: these wheels would shadow a robot's own.
        "ros": ["ros-jazzy-rclpy[fastrtps]", "ros-jazzy-common-interfaces"],
        "backbones": ["transformers>=4.56"],
        "test": [
            "filterpy",
            "hypothesis",
            "mcap",
            "mcap-ros2-support",
            "pytest",
            "pytest-xdist",
            "transformers",
            "transforms3d>=0.4.2",
        ],
        "dev": [
            "colcon-core",
            "colcon-python-setup-py",
            "colcon-ros",
            "distprop",
            "edl-pytorch",
            "import-linter",
            "mypy",
            "ruff",
            "torch-adf",
            "types-PyYAML",
            "types-tqdm",
        ],
    },
    entry_points={
        "console_scripts": [
            f"evidential-pose = {PACKAGE}.entry:command",
            f"evidential_pose_node = {PACKAGE}.entry:node",
        ]
    },
    zip_safe=False,
)
