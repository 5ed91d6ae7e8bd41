"""Build tf2_msgs and vision_msgs for rclpy's wheels, which lack them: `python THIS FOLDER`.

The definitions have those packages' fields, and the code comes from the wheels' own generators.
"""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

DEFINITIONS = {
    "tf2_msgs": {"TFMessage": "geometry_msgs/TransformStamped[] transforms"},
    "vision_msgs": {
        "BoundingBox3D": "geometry_msgs/Pose center, geometry_msgs/Vector3 size",
        "ObjectHypothesis": "string class_id, float64 score",
        "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis, "
        "geometry_msgs/PoseWithCovariance pose",
        "Detection3D": "std_msgs/Header header, ObjectHypothesisWithPose[] results, "
        "BoundingBox3D bbox, string id",
        "Detection3DArray": "std_msgs/Header header, Detection3D[] detections",
    },
}
USED = ("builtin_interfaces", "std_msgs", "geometry_msgs")
SUPPORTS = ("rosidl_typesupport_fastrtps_c", "rosidl_typesupport_introspection_c")
PREFIX = Path(sys.prefix)


def generate(folder, package):
    """Write a package's Python, C and C++ into its folder."""
    from importlib import import_module

    from rosidl_adapter import convert_to_idl

    for name, fields in DEFINITIONS[package].items():
        (folder / f"{name}.msg").write_text(fields.replace(", ", "\n"))
        convert_to_idl(folder, package, Path(f"{name}.msg"), folder)
    idls = [f"msg/{name}.idl" for name in DEFINITIONS[package]]
    arguments = {
        "package_name": package,
        "output_dir": str(folder),
        "idl_tuples": [f"{folder}:{idl}" for idl in idls],
        "include_paths": [f"{name}:{PREFIX}/share/{name}" for name in USED],
        "type_description_tuples": [f"{idl}:{folder}/{idl[:-3]}json" for idl in idls],
        "target_dependencies": [],
    }
    every = ["rosidl_typesupport_c", *SUPPORTS]
    for generator, function, *options in (
        ("rosidl_generator_type_description", "generate_type_hash"),
        ("rosidl_generator_c", "generate_c"),
        ("rosidl_typesupport_fastrtps_c", "generate_typesupport_fastrtps_c"),
        ("rosidl_typesupport_introspection_c", "generate_c"),
        ("rosidl_typesupport_c", "generate_c", SUPPORTS),
        ("rosidl_generator_py", "generate_py", every[:1]),
    ):
        templates = {"template_dir": f"{PREFIX}/share/{generator}/resource"}
        (file := folder / "arguments.json").write_text(json.dumps(arguments | templates))
        getattr(import_module(generator), function)(str(file), *options)
        for template in Path(templates["template_dir"]).glob("*visibility_control.h.in"):
            text = template.read_text().replace("@PROJECT_NAME@", package)
            header = folder / "msg" / template.stem
            header.write_text(text.replace("@PROJECT_NAME_UPPER@", package.upper()))


def build(folder, package):
    """Compile it all into one library, which rclpy also opens under each type support's name."""
    includes = [folder.parent, PREFIX / "include", sysconfig.get_path("include"), np.get_include()]
    includes += (PREFIX / "include").glob("r*/")
    includes += (PREFIX / "include" / name for name in (*USED, "fastcdr"))
    whole = folder / "whole.cpp"
    whole.write_text("".join(f'#include "{path}"\n' for path in folder.glob("msg/**/*.cpp")))
    kinds = ("rosidl_generator_c", "rosidl_generator_py", "rosidl_typesupport_c", *SUPPORTS)
    libraries = [f"{name}__{kind}" for name in USED for kind in kinds]
    libraries += ["rosidl_runtime_c", "rcutils", "fastcdr", *kinds[2:], "stdc++"]
    first, second = (f"lib{package}__{name}.so" for name in SUPPORTS)

    def link(name, *inputs):
        options = ["-shared", "-fPIC", "-w", "-Wl,--no-as-needed,-rpath,$ORIGIN", f"-L{PREFIX}/lib"]
        command = ["gcc", *options, *(f"-I{path}" for path in includes), "-o", name, *inputs]
        subprocess.run(command, cwd=folder, check=True)

    link(first, whole, *folder.glob("msg/**/*.c"), *(f"-l{name}" for name in libraries))
    link(second, "-L.", f"-l:{first}")
    module = f"{package}_s__rosidl_typesupport_c.so"
    link(module, *folder.glob("*.c"), "-L.", f"-l:{first}", f"-l:{second}")


if __name__ == "__main__":
    for package in DEFINITIONS:
        (folder := Path(sys.argv[1], package).resolve()).mkdir(parents=True, exist_ok=True)
        generate(folder, package)
        build(folder, package)
