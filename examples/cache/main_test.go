package main

func Example() {
	main()
	// Output: 100 requests served by 1 build
}
