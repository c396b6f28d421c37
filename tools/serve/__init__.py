"""`intarsia serve`: artifacts behind the Open Inference Protocol."""
