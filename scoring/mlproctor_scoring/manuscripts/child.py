"""What the process that `desk` starts does: it reads one paper, or says why it cannot."""

import logging
import signal
from pathlib import Path
from typing import Any


def libraries(request: dict[str, Any]) -> list[str]:
    return ["bs4", *(f"mlproctor_scoring.manuscripts.{name}" for name in ("blinding", "paper", "pdf"))]


def answer(request: dict[str, Any]) -> dict[str, Any]:
    from mlproctor_scoring.errors import ScoringError, UnreadableFile
    from mlproctor_scoring.manuscripts import blinding, markdown
    from mlproctor_scoring.manuscripts.lines import MAX_TEXT_BYTES, decode
    from mlproctor_scoring.manuscripts.paper import Submitted
    from mlproctor_scoring.manuscripts.rules import Format

    logging.disable()
    # Processor time, not the clock's: a busy machine must not turn a good paper into a refused one.
    signal.setitimer(signal.ITIMER_PROF, request["seconds"])
    file = Path(request["file"])
    try:
        if name := request.get("markdown"):
            with file.open("rb") as stream:
                paper = markdown.read(name, decode(stream.read(MAX_TEXT_BYTES + 1), name))
        else:
            submitted = Submitted(file)
            paper = submitted.paper([Format(name) for name in request["formats"]])
            if copy := request.get("copy"):
                blinding.write_copy(submitted, paper, request["names"], Path(copy))
        return {"paper": paper.model_dump(mode="json")}
    except (UnreadableFile, OSError) as error:
        return {"fault": str(error)}
    except ScoringError as error:
        return {"problem": str(error)}
    except MemoryError:
        return {
            "problem": f"reading the paper takes more than {request['memory_bytes'] >> 20} MiB; simplify it"
        }
