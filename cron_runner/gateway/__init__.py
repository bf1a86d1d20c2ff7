"""What stands between an agent and the money: the meter, and the balances that it watches."""
