"""A client for any OpenAI-compatible or Anthropic endpoint, which retries after transient faults.

with Chat("my-model", url="http://127.0.0.1:8000/v1") as chat:
    print(chat.complete([Message("user", "Hello")], system="Be brief.").text)
"""

from mlproctor.agents.chat._client import BudgetSpent, Chat, ContextOverflow, ModelError, PromptRefused
from mlproctor.agents.chat._messages import Completion, Message, ToolCall

__all__ = [
    "BudgetSpent",
    "Chat",
    "Completion",
    "ContextOverflow",
    "Message",
    "ModelError",
    "PromptRefused",
    "ToolCall",
]
