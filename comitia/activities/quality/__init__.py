"""Activities that judge runs and compare squads."""
