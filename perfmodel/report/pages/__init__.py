"""What each command says. A module that a terminal needs imports no plotting library."""
