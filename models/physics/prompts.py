"""The MLLM's prompts, and the defaults and limits of its inputs."""

DEFAULT_FRAME_COUNT = 32
DEFAULT_MAX_PIXELS = 200_704
DEFAULT_DESCRIPTION_TOKENS = 320

FRAME_LIMITS = (2, 256)
PIXEL_LIMITS = (4096, 2_097_152)
DESCRIPTION_TOKEN_LIMITS = (1, 2048)
TEMPERATURE_LIMITS = (0.0, 2.0)
SEED_LIMITS = (0, 2**63 - 1)
MAX_TEXT_CHARACTERS = 16_000

SYSTEM_PROMPT = (
    "You study how things move in video clips, so that the same behaviour can be staged with other objects. "
    "Attend to four things. Material response: how heavy, stiff, elastic, brittle or runny each body acts. "
    "Contacts: what touches what, and whether it rebounds, slides, sticks or splashes. "
    "Deformation: how shapes bend, squash, tear or recover. "
    "Trajectory: the path, speed and timing of the motion. "
    "Colours, textures, lighting, scenery and what the objects are do not matter."
)
ENCODE_QUESTION = "How do the bodies in this clip behave physically?"
MEASUREMENT_TEMPLATE = (
    "A tracker measured the moving body in this clip. {facts} Keep to these facts where the frames leave doubt, and "
    "put them in plain words, without the numbers.\n\n"
)

_DESCRIBE_QUESTION = (
    "In one paragraph of about 100 words, describe the material response, the contacts, the deformation and the "
    'trajectory in this clip, in the order they happen. Say "the object" and "the surface" instead of naming things, '
    "and leave out how anything looks. Reply with the paragraph alone."
)
_TRANSFER_TEMPLATE = (
    "Write one prompt for a video generator, in which {subject} behaves just as the moving body in the clip does: "
    "with the same material response, contacts, deformation and trajectory, in the same order and at the same pace. "
    "Begin with the new subject and its setting. Take nothing else from the clip, and do not mention the clip or "
    "the picture. Use the present tense and one paragraph of about 100 words. Reply with the prompt alone, with no "
    "introduction, heading or quotation marks."
)
INSTRUCTIONS = " ".join([SYSTEM_PROMPT, MEASUREMENT_TEMPLATE, _DESCRIBE_QUESTION, _TRANSFER_TEMPLATE])
"""All instruction text, for detecting a description that echoes it."""


def build_description_question(has_image: bool, prompt: str, instruction: str = "") -> str:
    """Returns the question for a description or, given an image or `prompt`, for a Wan prompt.

    A non-empty `instruction` replaces either question.
    """
    prompt, instruction = prompt.strip(), instruction.strip()
    scene = f"The new scene: {prompt}\n\n" if prompt else ""
    if instruction:
        return scene + instruction
    if not prompt:
        return (
            _TRANSFER_TEMPLATE.format(subject="the main subject of the still picture")
            if has_image
            else _DESCRIBE_QUESTION
        )
    subject = "the subject of the new scene" + (", shown in the still picture," if has_image else "")
    return scene + _TRANSFER_TEMPLATE.format(subject=subject)
