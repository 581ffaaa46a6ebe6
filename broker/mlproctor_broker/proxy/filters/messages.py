"""What may pass of a request for Messages. Only tools that the agent itself runs are left."""

import re

from mlproctor_broker.proxy.filters.rules import (
    LEFT_OUT,
    Findings,
    Rule,
    attachment,
    costing,
    data,
    document,
    each,
    fields,
    kinds,
    messages_picture,
    one_of,
    schema,
    text_or,
    tool,
)

_BETAS = re.compile(
    r"(claude-code|advanced-tool-use|computer-use|context-1m|context-management|compact|effort|extended-cache-ttl"
    r"|fine-grained-tool-streaming|inline-tools|interleaved-thinking|mid-conversation-[a-z-]+"
    r"|model-context-window-exceeded|output-\d+k|per-turn-control|prompt-caching(-scope)?|redact-thinking"
    r"|structured-outputs|task-budgets|thinking-[a-z-]+|token-counting|token-efficient-tools)-[\d-]{8,10}",
    re.ASCII,
)
_CACHE_CONTROL = fields("type ttl")


def _block(names: str = "", needs: str = "", **nested: Rule) -> Rule:
    return fields(f"type {names}", needs=needs, cache_control=_CACHE_CONTROL, **nested)


def _blocks(rules: dict[str, Rule]) -> Rule:
    return text_or(each(kinds(rules), instead={"type": "text", "text": LEFT_OUT}))


def _tool(names: str, **nested: Rule) -> Rule:
    return _block(
        f"name defer_loading strict {names}",
        needs="",
        allowed_callers=each(one_of("direct")),
        input_examples=data,
        **nested,
    )


_BUILT_IN = costing(
    2000, _tool("max_characters display_width_px display_height_px display_number enable_zoom")
)
_TOOL = tool(
    kinds(
        {"custom": _tool("description eager_input_streaming", input_schema=schema)}
        | dict.fromkeys(("bash_DATE", "text_editor_DATE", "memory_DATE", "computer_DATE"), _BUILT_IN),
        default="custom",
    )
)
_NAMED = {"tool_reference": fields("type name")}
_TOOL_CHANGES = {
    "tool_addition": _block(
        needs="tool",
        tool=kinds(_NAMED | {"tool_definition": fields("type", needs="definition", definition=_TOOL)}),
    ),
    "tool_removal": _block(needs="tool", tool=kinds(_NAMED)),
}

_CITATION = fields(
    "type cited_text document_index document_title start_char_index end_char_index start_page_number "
    "end_page_number start_block_index end_block_index search_result_index source title"
)
_CITED = ("char_location", "page_location", "content_block_location", "search_result_location")
_TEXT = {"text": _block("text", citations=each(kinds(dict.fromkeys(_CITED, _CITATION))))}
_SHOWN = _TEXT | {
    "image": _block(
        needs="source",
        source=kinds({"base64": fields("type media_type", needs="data", data=messages_picture)}),
        transformations=fields("oversized_image"),
    )
}
_SOURCE = kinds(
    {
        "base64": fields("type media_type", needs="data", data=document),
        "text": fields("type media_type data"),
        "content": fields("type", content=_blocks(_SHOWN)),
    }
)
_GIVEN = _SHOWN | {
    "document": attachment(_block("title context", "source", source=_SOURCE, citations=fields("enabled"))),
    "search_result": _block("source title", content=_blocks(_TEXT), citations=fields("enabled")),
}
_SAID = {
    "thinking": _block("thinking signature"),
    "redacted_thinking": _block("data"),
    "tool_use": _block("id name", input=data, caller=kinds({"direct": fields("type")})),
    "tool_result": _block(
        "tool_use_id is_error status", content=_blocks(_GIVEN | {"tool_reference": _block("tool_name")})
    ),
    "compaction": _block("content encrypted_content signature", tool_changes=each(kinds(_TOOL_CHANGES))),
}
_MESSAGE = fields(
    "role clear_at", content=_blocks(_GIVEN | _SAID | _TOOL_CHANGES), output_config=fields("effort")
)

_AMOUNT = fields("type value")
# Not `compact_*`, which samples a second time in one call, beyond the output limit.
_EDIT = kinds(
    {
        "clear_thinking_DATE": fields("type", keep=text_or(_AMOUNT)),
        "clear_tool_uses_DATE": fields(
            "type clear_tool_inputs exclude_tools", clear_at_least=_AMOUNT, keep=_AMOUNT, trigger=_AMOUNT
        ),
    }
)

REQUEST = fields(
    "model stream max_tokens temperature top_p top_k stop_sequences",
    messages=each(_MESSAGE),
    system=_blocks(_TEXT),
    tools=costing(1000, each(_TOOL)),
    tool_choice=fields("type name disable_parallel_tool_use"),
    thinking=fields("type budget_tokens display", block_binding=fields("prefix_mismatch_behavior")),
    output_config=fields(
        "effort", format=fields("type", schema=schema), task_budget=fields("type total remaining")
    ),
    output_format=fields("type", schema=schema),
    context_management=fields(edits=each(_EDIT)),
    compaction=fields("type instructions"),
    cache_control=_CACHE_CONTROL,
    metadata=fields("user_id"),
)


def betas(header: str, found: Findings) -> str:
    """What may pass of `anthropic-beta`."""
    kept = []
    for name in filter(None, map(str.strip, header.split(","))):
        if _BETAS.fullmatch(name):
            kept.append(name)
        else:
            found.remove(f"anthropic-beta[{name}]")
    return ",".join(dict.fromkeys(kept))
