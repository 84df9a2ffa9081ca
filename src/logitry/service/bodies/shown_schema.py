"""The schema of a reply's format, as the model is told of it. The constraint alone cannot convey a description."""

import json

from logitry.service.bodies.json_fields import Fields, json_object

# Where each dialect has the object that holds the schema.
_PLACES = (("response_format", "json_schema"), ("response_format",), ("text", "format"), ("output_config", "format"))


def schema_instructions(fields: Fields) -> str:
    """Empty if there is no schema to show. A format that is malformed is refused where the constraint is read."""
    is_wanted = fields.flag("show_schema", True)
    for name, *keys in _PLACES:
        form = fields.get(name, json_object)
        for key in keys:
            form = form.get(key) if isinstance(form, dict) else None
        if is_wanted and isinstance(form, dict) and (schema := form.get("schema")):
            text = schema if isinstance(schema, str) else json.dumps(schema, ensure_ascii=False)
            purpose = f"{form['description']}\n" if form.get("description") else ""
            return f"{purpose}Answer with JSON that follows this schema:\n{text}"
    return ""
