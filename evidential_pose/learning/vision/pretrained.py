"""An image network from the Hugging Face hub or a folder, through transformers."""

from pathlib import Path

import torch
from torch import Tensor, nn

from evidential_pose.errors import SettingsError

IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class Pretrained(nn.Module):
    """From (n, 1 or 3, side, side) values between 0 and 1 to a feature map, or tokens."""

    level: Tensor
    spread: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        try:
            import transformers
        except ImportError as error:
            raise SettingsError(
                "--backbone needs transformers; run `pip install transformers`"
            ) from error
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder = Path(name).expanduser()
        source, scaling = str(folder) if folder.is_dir() else name, dict(IMAGENET)
        try:
            self.network = transformers.AutoModel.from_pretrained(source, dtype=torch.float32)
            if not folder.is_dir() or (folder / "preprocessor_config.json").exists():
                scaling |= transformers.ImageProcessingMixin.get_image_processor_dict(source)[0]
        except (OSError, ValueError, ImportError) as error:
            raise SettingsError(
                f"cannot load the backbone {name} ({str(error).strip().splitlines()[0]}); name an "
                "image model on the Hugging Face hub, such as microsoft/resnet-50, or its folder"
            ) from error
        if self.network.main_input_name != "pixel_values":
            raise SettingsError(f"{name} takes no images; choose one such as microsoft/resnet-50")
        self.register_buffer("level", torch.tensor(scaling["image_mean"]).reshape(-1, 1, 1))
        self.register_buffer("spread", torch.tensor(scaling["image_std"]).reshape(-1, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        scaled = ((image - self.level) / self.spread).contiguous(memory_format=torch.channels_last)
        # The last stage knows classes. The one before it knows more of occlusion and of place.
        found: Tensor = self.network(scaled, output_hidden_states=True).hidden_states[-2]
        return found
