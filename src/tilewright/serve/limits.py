"""What one server takes on. Past these it answers 413 or 429 at once."""

BODY_BYTES = 8 << 20
REQUESTS = 128  # that are running or waiting. Each holds a body and perhaps a thread.
CONNECTIONS = 512  # which leaves room under the usual limit of 1,024 open files
TEXTS = 2048  # to embed or to rank in one request, as at OpenAI
ANSWERS = 32  # in one request: its prompts, times `n`
MESSAGES = 4096  # in a conversation
STOP_CHARACTERS = 1024  # in all its stop strings, which each step of everyone's answers waits for
TOP_LOGPROBS = 20
CLIENT_SECONDS = 30  # for a client to send its body, and for it to take each part of an answer
SHUTDOWN_SECONDS = 30  # for running requests to finish, after SIGTERM
