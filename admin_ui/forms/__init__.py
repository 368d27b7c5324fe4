"""What every form shares: it keeps what was typed, acts once, asks before it breaks something, and says when it
was not acted on. `@page` and the tags of `controls` apply all of it.
"""
