"""What files hold now, and the migrations from each released format."""
