"""What the tests share: a private network, servers in it, and a driver for the binary."""
