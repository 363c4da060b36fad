"""What plans and jobs cost the scheduler."""
