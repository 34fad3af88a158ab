"""ComfyUI-VIPER: animate an image with Wan2.2, using the physics of a reference clip."""

WEB_DIRECTORY = "./web"


async def comfy_entrypoint() -> object:
    # Imported here so that the command line works where there is no ComfyUI.
    from .nodes import ViperExtension

    return ViperExtension()
