"""Lists the pack's templates by their numbers. ComfyUI lists them in the file system's order, which is arbitrary."""

import json
import re
from collections.abc import Awaitable, Callable

from aiohttp import web

ROUTES = ("/workflow_templates", "/api/workflow_templates")
TEMPLATE_NAME = re.compile(r"VIPER (\d+) - ")


def register_template_sorting() -> None:
    from server import PromptServer

    if hasattr(PromptServer, "instance"):  # a script may load the nodes without a server
        PromptServer.instance.app.middlewares.append(_sort_templates)


@web.middleware
async def _sort_templates(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    response = await handler(request)
    if request.path in ROUTES and response.status == 200 and isinstance(response, web.Response) and response.text:
        names_by_pack = json.loads(response.text)
        response.text = json.dumps({pack: sorted(names, key=_parse_number) for pack, names in names_by_pack.items()})
    return response


def _parse_number(name: str) -> int:
    """Other packs' templates all get 0, so the stable sort keeps their order."""
    return int(match[1]) if (match := TEMPLATE_NAME.match(name)) else 0
