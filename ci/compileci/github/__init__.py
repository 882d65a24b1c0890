"""GitHub: its REST API, the files and commands of Actions, the bot and the history branch."""
