"""`/v1/realtime`: OpenAI Realtime, whose turns and responses are read off the ticks."""
