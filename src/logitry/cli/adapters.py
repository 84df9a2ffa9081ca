"""--adapter, which both loads adapters and chooses among them."""

import argparse
from typing import Any

from logitry.contract.errors import InvalidRequest
from logitry.service.options import named_source

FORM: dict[str, Any] = {
    "action": "append",
    "metavar": "NAME=SOURCE",
    "help": "A LoRA adapter's folder, hub name or GGUF file. Repeatable. Of several, NAME alone chooses one.",
}


def separate_adapters(arguments: argparse.Namespace) -> None:
    """Into the option `lora_modules`, and the field `adapter` where the command's requests cannot name their own."""
    entries = [*(getattr(arguments, "adapter", None) or ()), *(getattr(arguments, "lora_modules", None) or ())]
    if not entries:
        return
    arguments.lora_modules, arguments.adapter = entries, None
    is_server, has_batch_lines = arguments.command == "serve", arguments.command == "batch" and arguments.prompt is None
    if is_server or has_batch_lines:
        return
    names = [named_source(entry)[0] for entry in entries]
    chosen = [name for name in names if name in entries and names.count(name) > 1]
    if not chosen and len(names) > 1:
        raise InvalidRequest(f"choose one of them, as in --adapter {names[0]}", "lora_modules")
    arguments.lora_modules, arguments.adapter = [it for it in entries if it not in chosen], (chosen or names)[-1]
