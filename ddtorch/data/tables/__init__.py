"""`data=table`: reading the user's file, and turning its columns into inputs and targets."""
