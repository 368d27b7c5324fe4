"""Every change to stored state. Each function takes the actor, and checks their permission itself."""
