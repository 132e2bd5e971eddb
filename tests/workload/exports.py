"""Records in the shapes that gateways, providers and tracing tools write."""

import json
from datetime import UTC, datetime, timedelta


def stamp(time_s):
    return (datetime(2026, 9, 21, tzinfo=UTC) + timedelta(seconds=time_s)).isoformat()


def openai(time_s, inputs, outputs, **more):
    return {
        "timestamp": stamp(time_s),
        "usage": {"prompt_tokens": inputs, "completion_tokens": outputs},
    } | more


def anthropic(time_s, inputs, outputs, **more):
    usage = {"input_tokens": inputs, "cache_read_input_tokens": 0, "output_tokens": outputs}
    return {"timestamp": stamp(time_s), "message": {"usage": usage} | more}


def bedrock(time_s, inputs, outputs):
    lengths = {"input": {"inputTokenCount": inputs}, "output": {"outputTokenCount": outputs}}
    return {"schemaType": "ModelInvocationLog", "timestamp": stamp(time_s), **lengths}


def gemini(time_s, inputs, outputs):
    usage = {"promptTokenCount": inputs, "candidatesTokenCount": outputs}
    return {"createTime": stamp(time_s), "usageMetadata": usage}


def litellm(time_s, inputs, outputs, **more):
    lengths = {"prompt_tokens": inputs, "completion_tokens": outputs}
    return {"cache_hit": "None", **lengths, "startTime": stamp(time_s), "endTime": stamp(99)} | more


def langfuse(time_s, inputs, outputs, **more):
    usage = {"input": inputs, "output": outputs}
    return {"type": "GENERATION", "startTime": stamp(time_s), "usageDetails": usage} | more


def span(time_s, inputs, outputs, names=("input", "output"), attributes=(), **more):
    counts = {f"gen_ai.usage.{name}_tokens": n for name, n in zip(names, (inputs, outputs), strict=True)}
    pairs = [{"key": key, "value": {"intValue": str(n)}} for key, n in counts.items() if n is not None]
    pairs += [{"key": key, "value": {"stringValue": text}} for key, text in dict(attributes).items()]
    return {"startTimeUnixNano": str(round(time_s * 1e6) * 1000), "attributes": pairs, **more}


def write_page(path, rows):
    path.write_text(json.dumps({"data": rows, "meta": {"page": 1, "totalItems": len(rows)}}, indent=2))
    return path


def write_otlp(path, spans):
    path.write_text(json.dumps({"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": spans}]}]}))
    return path
