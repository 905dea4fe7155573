"""Half a minute of plain words, with no commas, so that it has no long pause to pass for a stop."""

STORY = (
    "Long ago a baker lived in a small house by the sea. Every morning she walked down to the "
    "harbour with warm bread. The fishermen paid her in stories about the distant islands. One "
    "winter a storm kept all of the boats at home. She had no new stories for seven long weeks. "
    "So she began to tell them some stories of her own. By spring the whole town came down to "
    "hear her. Nobody could remember who had first paid whom."
)
