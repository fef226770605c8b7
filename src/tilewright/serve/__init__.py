"""OpenAI's HTTP interface over `tw.models`. `tilewright serve` runs it."""
