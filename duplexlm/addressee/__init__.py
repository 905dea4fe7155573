"""The networks that tell whom speech is meant for, from its words and from its sound."""
