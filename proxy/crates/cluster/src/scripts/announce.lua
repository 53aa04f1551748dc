-- Adds a notice for nodes to find at their next heartbeat, and gives its number.
run_even_if_full()
return {setting('era'), add_notice(ARGV[1])}
