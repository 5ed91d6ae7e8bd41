import pytest
import yaml
from support import ROOT

import evidential_pose as ep
from evidential_pose.errors import SettingsError
from evidential_pose.settings import load_settings


def test_the_shipped_config_lists_every_setting_at_its_default():
    values = yaml.safe_load((ROOT / "config/evidential_pose.yaml").read_text())["/**"][
        "ros__parameters"
    ]
    fixed = (
        "device",
        "planar_output",
        "pose_target",
        "camera_target",
        "feature_fields",
        "object_names",
        "mesh",
        "mesh_scale",
        "tf_child",
    )
    shipped = ep.TakeoverSettings(**{k: v for k, v in values.items() if k not in fixed})
    assert shipped == ep.TakeoverSettings()
    assert shipped.model_dump(exclude_unset=True) == shipped.model_dump()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tolerance.half_widths", [0.1] * 5),
        ("tolerance.half_widths", [0.1] * 5 + [0]),
        ("tolerance.half_widths", [0.1] * 5 + [float("nan")]),
        ("tolerance.grasp_pose", [0] * 7),
        ("tolerance.max_risk", 1),
        ("tolerance.max_risk", float("nan")),
        ("input_timeout", -1),
        ("max_position_std", "wide"),
    ],
)
def test_a_bad_value_is_named(name, value):
    with pytest.raises(SettingsError, match=name.rpartition(".")[2]):
        ep.TakeoverSettings().updated({name: value})


def test_a_config_file_is_read_or_refused(tmp_path):
    path = tmp_path / "train.yaml"
    path.write_bytes("\ufeffseed: 3\r\neffort: 5e-1\r\n".encode())
    assert load_settings(ep.TrainingSettings, path) == ep.TrainingSettings(seed=3, effort=0.5)
    for text, message in [
        ("sede: 3", "no setting sede.*seed"),
        ("[1", "train.yaml"),
        ("3", "name: value"),
    ]:
        path.write_text(text)
        with pytest.raises(SettingsError, match=message):
            load_settings(ep.TrainingSettings, path)
