package main

func Example() {
	main()
	// Output:
	// 500 clicks: map[granted:1 too frequent:499]
	// one more, with the lock gone: already claimed
}
