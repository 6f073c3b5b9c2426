"""`--rotate`: a whole capture for each interval, in a folder of bounded size."""
