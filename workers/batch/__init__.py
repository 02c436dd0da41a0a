"""A batch job's files, read and written by a child that asks a replica as a gateway would."""
