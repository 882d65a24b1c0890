from lib.plain import *  # noqa: F403
