package main

func Example() {
	main()
	// Output:
	// stale write refused: true
	// ada 50, bob 150
}
