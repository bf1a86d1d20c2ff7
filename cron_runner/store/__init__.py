"""What runs share: charges, slots, pauses, locks and run states. Its SQL serves both engines."""
