"""Work with GitHub: its REST API, Actions, the bot's posts and the history branch."""
