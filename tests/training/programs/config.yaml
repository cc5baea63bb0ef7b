scale: 1
