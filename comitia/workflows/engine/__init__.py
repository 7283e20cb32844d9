"""What keeps a run's promises, whichever patterns it is made of. It imports none of its siblings."""
