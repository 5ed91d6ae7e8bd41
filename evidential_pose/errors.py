"""One exception family. Each message is a single line that names the input and the way out."""


class EvidentialPoseError(Exception):
    """Something that the user can put right."""


class SettingsError(EvidentialPoseError):
    """An option, parameter or config file is not valid."""


class RecordingError(EvidentialPoseError):
    """A recording cannot be read, or lacks what is needed."""


class TrainingError(EvidentialPoseError):
    """No model can be fitted to the data."""


class ModelError(EvidentialPoseError):
    """A model file cannot be used."""


class DeviceError(EvidentialPoseError):
    """The requested device is not available."""


class OutputError(EvidentialPoseError):
    """A result cannot be written."""


class RosError(EvidentialPoseError):
    """ROS 2 is absent, or a peer did not answer."""
