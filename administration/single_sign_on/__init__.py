"""The company's OpenID provider: signing in through it, its access tokens, and asking it who is still there."""
