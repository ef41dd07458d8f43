"""A pretrained encoder with the linear model beside it."""
