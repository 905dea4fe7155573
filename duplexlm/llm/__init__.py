"""Every LLM, prompt and tool."""
