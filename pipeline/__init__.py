"""Studies: from a study file to a finding."""
