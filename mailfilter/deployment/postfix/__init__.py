"""Read, plan and change the configuration of a Postfix instance."""
